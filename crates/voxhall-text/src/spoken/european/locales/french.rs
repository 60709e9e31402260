use super::Locale;

#[rustfmt::skip]
pub(super) const FRENCH: Locale = Locale {
    code: "fr",
    function_words: "à a au aux avec ce comme d dans de des du elle en entre est et il l mais moins ne on ou par \
        plus pour qu que qui sans se sont sur y",
    articles: "le la les un une",
    feminine_endings: "ion té ée ie ure ence ance ette elle ine ise aine ade ère ille onne esse ^république ^heure ^minute \
        ^seconde ^livre ^page ^femme ^nuit ^place ^chambre ^pièce ^porte ^lampe ^tasse ^pomme ^tranche ^boîte \
        ^chose ^carte ^ligne ^classe ^étoile ^maison ^fenêtre ^table milliseconde ^fois",
    masculine_endings: "illion ^avion ^camion ^lion ^côté ^été ^comité ^député ^invité ^musée ^lycée ^incendie \
        ^silence ^frère ^père ^critère ^caractère ^magazine ^domaine ^ampère ^mille wattheure",
    ordinal_endings: ["er ᵉʳ e ᵉ ème eme è °", "re ère ere ʳᵉ", "ers es èmes", "res ères"],
    decimals_as_number: 3,
    and: "et",
    of: "de",
    per: "par",
    to: "à",
    against: "à",
    out_of: "sur",
    times: "fois",
    with_cents: "et",
    half: ["un demi", "une demi", "demi"],
    denominators: &[("3", "tiers"), ("4", "quart|quarts")],
    signs: &[
        (",", "virgule"), (".", "point"), ("+", "plus"), ("=", "égale"), ("× x", "fois"), ("±", "plus ou moins"),
        ("<", "inférieur à"), (">", "supérieur à"), ("~ ≈", "environ"), ("&", "et"), ("§", "paragraphe"),
    ],
    months: "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    date_joiner: " ",
    before_date: "le du au",
    before_time: "",
    clock_words: "h heures",
    clock: ["{hours}", "{hours} {minute}"],
    scales: &[
        ("million millions", "million|millions"), ("milliard milliards md mds", "milliard|milliards"),
    ],
    units: &[
        ("mm", "millimètre|millimètres"), ("cm", "centimètre|centimètres"), ("m", "mètre|mètres"),
        ("km", "kilomètre|kilomètres"), ("μm", "micromètre|micromètres"), ("m² m2", "mètre carré|mètres carrés"),
        ("km² km2", "kilomètre carré|kilomètres carrés"), ("cm² cm2", "centimètre carré|centimètres carrés"),
        ("m³ m3", "mètre cube|mètres cubes"), ("cm³ cm3", "centimètre cube|centimètres cubes"),
        ("ha", "hectare|hectares"), ("ft", "pied|pieds"), ("mg", "milligramme|milligrammes"),
        ("g", "gramme|grammes"), ("kg", "kilogramme|kilogrammes"), ("t", "tonne|tonnes"),
        ("ml mL", "millilitre|millilitres"), ("cl", "centilitre|centilitres"), ("l L", "litre|litres"),
        ("ms", "milliseconde|millisecondes"), ("s sec", "seconde|secondes"), ("min", "minute|minutes"),
        ("h", "heure|heures"), ("km/h kph", "kilomètre par heure|kilomètres par heure"),
        ("mph", "mile par heure|miles par heure"), ("%", "pour cent"), ("‰", "pour mille"), ("°", "degré|degrés"),
        ("°C °c", "degré Celsius|degrés Celsius"), ("°F", "degré Fahrenheit|degrés Fahrenheit"),
        ("W", "watt|watts"), ("kW", "kilowatt|kilowatts"), ("kWh kwh", "kilowattheure|kilowattheures"),
        ("V", "volt|volts"), ("mV", "millivolt|millivolts"), ("Hz", "hertz"), ("kHz", "kilohertz"),
        ("MHz", "mégahertz"), ("GHz", "gigahertz"), ("kcal", "kilocalorie|kilocalories"),
        ("hPa", "hectopascal|hectopascals"), ("dB", "décibel|décibels"), ("kB KB ko Ko", "kilooctet|kilooctets"),
        ("MB Mo", "mégaoctet|mégaoctets"), ("GB Go", "gigaoctet|gigaoctets"), ("TB To", "téraoctet|téraoctets"),
    ],
    currencies: &[
        ("€ EUR EUROS", "euro|euros, centime|centimes"), ("$ US$ USD DOLLARS", "dollar|dollars, cent|cents"),
        ("£ GBP", "livre sterling|livres sterling, penny|pence"),
        ("CHF", "franc suisse|francs suisses, centime|centimes"),
        ("CAD", "dollar canadien|dollars canadiens, cent|cents"), ("¥ JPY", "yen|yens"),
        ("₽ RUB", "rouble|roubles, kopeck|kopecks"), ("₹ INR", "roupie|roupies"),
        ("R$ BRL", "réal|réaux, centavo|centavos"),
    ],
    titles: &[
        ("M.", "monsieur"), ("MM.", "messieurs"), ("Mme Mme.", "madame"), ("Mmes", "mesdames"),
        ("Mlle Mlle.", "mademoiselle"), ("Dr Dr.", "docteur"), ("Pr Pr.", "professeur"), ("bd bd.", "boulevard"),
        ("p.ex.", "par exemple"), ("env.", "environ"), ("c.-à-d.", "c'est-à-dire"),
    ],
    labels: &[
        ("n°", "numéro"), ("p.", "page"), ("art.", "article"), ("chap.", "chapitre"), ("vol.", "volume"),
        ("tél.", "téléphone"),
    ],
    closers: &[
        ("2nd", "second"), ("2nde 2de", "seconde"),
        ("etc.", "et cetera"), ("av.J.-C.", "avant Jésus-Christ"), ("apr.J.-C.", "après Jésus-Christ"),
    ],
    before_roman: "chapitre tome acte livre volume",
    kings: "Benoît Charles Édouard François George Guillaume Henri Jean Léon Louis Napoléon Paul Philippe \
        Pie Ramsès",
    queens: "Catherine Élisabeth Elizabeth Marie",
};
